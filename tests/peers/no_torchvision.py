"""SGLang imports torchvision for its vision models, and PyPI's does not load beside a CPU build of torch."""

import sys
from unittest import mock

from transformers.utils import is_torchvision_available

# Asking first makes transformers remember that it is absent.
if not is_torchvision_available():
    for name in ("torchvision", "torchvision.transforms", "torchvision.transforms.functional"):
        sys.modules[name] = mock.MagicMock(__path__=[])
    # This one uses transformers' image processors as it is imported.
    sys.modules["sglang.srt.multimodal.exact_gpu_image_preprocess"] = mock.MagicMock()
