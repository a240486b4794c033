"""The scenarios as a careful user of PyTorch would write them. They share nothing with the pytorch backend."""
