"""Tables, figures and the results page."""
