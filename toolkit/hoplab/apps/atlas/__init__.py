"""A huge map of JPEG tiles, decoded by pCoR threads on the engines that own them."""
