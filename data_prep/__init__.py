"""Text in, records out. Nothing here touches a tensor."""
