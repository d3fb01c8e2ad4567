"""What each command prints, as a `Document`. One file per command."""
