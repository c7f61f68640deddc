"""Reading and writing files: images, spreadsheets and atomic writes."""
