"""Known-answer tests of this machine's devices, for `nanogpt devices --check`."""
