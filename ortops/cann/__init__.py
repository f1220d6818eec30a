"""Facts about Huawei's compiler and chips."""
