"""All that is known of one thing, as items for the details pane."""
