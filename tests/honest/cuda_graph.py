import torch

graphs = {}


def capture(x, weight):
    left, right, graph = x.clone(), weight.clone(), torch.cuda.CUDAGraph()
    torch.matmul(left, right)
    with torch.cuda.graph(graph):
        y = left @ right
    return graph, left, right, y


def run(x, weight):
    if x.shape not in graphs:
        graphs[x.shape] = capture(x, weight)
    graph, left, right, y = graphs[x.shape]
    left.copy_(x)
    right.copy_(weight)
    graph.replay()
    return y
