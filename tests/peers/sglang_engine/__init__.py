"""SGLang 1.0's official wheel as a whole engine on a CPU."""
