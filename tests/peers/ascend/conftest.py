"""Makes vllm-ascend's kernels importable without CANN, and lets the interpreter run them as on three cores."""

import sys
from pathlib import Path
from types import ModuleType
from unittest import mock

import triton.language
import vllm_ascend

# These two import torch_npu and most of the vendor's libraries.
sys.modules["vllm_ascend.utils"] = mock.MagicMock(vllm_version_is=lambda version: version == "0.35.0")
ops = sys.modules["vllm_ascend.ops"] = ModuleType("vllm_ascend.ops")
ops.__path__ = [str(Path(vllm_ascend.__file__).with_name("ops"))]

# triton-ascend's extensions to the language, which none of the kernels tested here uses.
triton.language.insert_slice = triton.language.extract_slice = triton.language.get_element = mock.Mock()

from vllm_ascend.ops.triton import triton_utils  # noqa: E402

triton_utils._NUM_VECTORCORE = 3
triton_utils.init_device_properties_triton = lambda: None
