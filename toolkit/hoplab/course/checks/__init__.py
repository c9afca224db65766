"""One module for each lab, named labNN_topic. Each exercise is a function that judges an answer."""
