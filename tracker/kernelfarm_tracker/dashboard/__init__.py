"""The read-only web pages. site.serve_dashboard is the way in."""
