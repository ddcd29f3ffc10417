"""The `torch.compile` back end. Start at backend.py."""
