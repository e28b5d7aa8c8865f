"""lle_gfk"""
