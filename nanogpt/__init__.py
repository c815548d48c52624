"""Train and run small GPTs, and denoise renders, on any GPU or the CPU."""
