"""The views, the main screen around them, and the dialogs."""
