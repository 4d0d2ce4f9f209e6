"""Settings: flags, recipes, the parser, and the settings that a checkpoint carries."""
