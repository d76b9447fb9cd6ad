"""The caller's rows: checked, encoded, scaled, or streamed from where they are."""
