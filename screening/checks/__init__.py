"""What `drscreen check` tries. Each check says what it found, or raises an error that says what to mend."""
