"""The twinrun fixture."""
