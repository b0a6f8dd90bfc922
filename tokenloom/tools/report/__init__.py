"""`tokenloom report`: one HTML file that describes a finished dataset."""
