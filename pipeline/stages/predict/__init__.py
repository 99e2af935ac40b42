"""Raw input to one line of prediction for each record: in this process, or as a Beam job."""
