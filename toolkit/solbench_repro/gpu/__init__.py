"""The host's view of a GPU, through NVML: its identity, its clocks and its sensors."""
