// Part of driver.cpp: capturing a stream's work in a graph, and work that runs on the host.

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    IN_CONTEXT;
    REQUIRE(mode == CU_STREAM_CAPTURE_MODE_GLOBAL, NOT_SUPPORTED);
    REQUIRE((uintptr_t)stream > 2, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    return stream->capture = new CUgraph_st, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    IN_CONTEXT;
    REQUIRE(named(stream)->capture, ILLEGAL_STATE);
    *graph = stream->capture, stream->capture = nullptr;
    REQUIRE(!(*graph)->is_spoiled, STREAM_CAPTURE_INVALIDATED);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long) {
    IN_CONTEXT;
    return *ready = (CUgraphExec)graph, CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    IN_CONTEXT;
    for (auto &each : ((CUgraph)ready)->work) named(stream)->add(each);
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    IN_CONTEXT;
    return named(stream)->add([=] { function(data); }), CUDA_SUCCESS;
}
