"""A model judged on a table: its scores, what they allow one to say, and the HTML page."""
