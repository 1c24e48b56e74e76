"""Teaching a focus model's scout where the subjects are."""
