"""The cases for a plugin's engine. None passes unless the engine ran."""
