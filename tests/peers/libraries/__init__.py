"""xgrammar, llguidance and transformers."""
