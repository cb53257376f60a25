"""SGLang's EAGLE batch state."""
