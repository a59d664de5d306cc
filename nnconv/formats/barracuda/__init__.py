"""Unity Barracuda's .nn files. Every tensor is float, with the axes N, H, W, C."""
