"""What a pane lists. Only the lines in sight are ever made."""
