"""For regions: heat maps, the search for what to cover, true colours, and thumbnails."""
