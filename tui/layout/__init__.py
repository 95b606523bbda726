"""What goes on which row, as pure functions of arrays. Nothing here knows of a terminal."""
