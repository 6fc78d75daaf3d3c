"""Finding an object within other pictures: Hamming embedding (Jégou, Douze and Schmid) with a geometric check."""
