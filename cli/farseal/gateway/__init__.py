"""The control plane of the NET-SM4 gateway. Its data plane is in extensions/gateway/."""
