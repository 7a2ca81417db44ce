"""Questions to the network, one to a file. Each changes the input or the neurons, and runs it."""
