"""The cases that check a plugin's side of the runtime contract."""
