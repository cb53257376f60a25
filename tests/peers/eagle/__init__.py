"""SGLang's EAGLE batch state and trees."""
