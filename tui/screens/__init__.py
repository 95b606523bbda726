"""The six views, the frame around them, and the dialogs."""
