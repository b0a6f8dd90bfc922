"""`tokenloom remove`: a new dataset without some documents, in which all else keeps its place."""
