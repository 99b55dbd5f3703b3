add_sources("--npu-arch=dav-3510")
