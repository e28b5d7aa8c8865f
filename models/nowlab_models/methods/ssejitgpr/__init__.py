"""ssejitgpr"""
