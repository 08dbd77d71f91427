"""One module for each page. Its `routes(site)` gives its routes, and its template has its name."""
