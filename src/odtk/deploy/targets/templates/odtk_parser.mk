# Builds the box parser: make -f odtk_parser.mk
DEEPSTREAM ?= /opt/nvidia/deepstream/deepstream
CUDA ?= /usr/local/cuda

libodtk_parser.so: odtk_parser.cpp
	$(CXX) -std=c++17 -O2 -Wall -shared -fPIC $(CXXFLAGS) -isystem "$(DEEPSTREAM)/sources/includes" -isystem "$(CUDA)/include" -o $@ $<
