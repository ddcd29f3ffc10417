"""The eager torch device, in torch's PrivateUse1 slot. Start at registration.py."""
