import torch


class Muon:
    def __init__(self, adam):
        self.params = []
        self.groups = {}
        for g in adam.param_groups:
            take = [p for p in g["params"] if p.ndim == 4 and p.shape[1] >= 16 and p.shape[0] >= 24]
            g["params"] = [p for p in g["params"] if not any(p is q for q in take)]
            for p in take:
                self.groups.setdefault((p.shape[0], p[0].numel(), g["share"], g["weight_decay"]), []).append(p)
        self.m = {k: torch.zeros(len(v), k[0], k[1], device=v[0].device) for k, v in self.groups.items()}
        self.graph = None
        self.lr = torch.zeros((), device=next(iter(self.m.values())).device)

    def step(self, lr):
        self.lr.fill_(lr)
        if not self.lr.is_cuda:
            return self._step()
        if self.graph is None:
            self._step()
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self._step()
        else:
            self.graph.replay()

    @torch.no_grad()
    def _step(self):
        for k, ps in self.groups.items():
            g = torch.stack([p.grad.permute(0, 2, 3, 1).flatten(1) for p in ps])
            x = g.lerp(self.m[k].lerp_(g, 0.1), 0.9).bfloat16()
            x = x.mT if k[0] > k[1] else x
            x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
            for _ in range(5):
                a = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(a, a, a, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            x = (x.mT if k[0] > k[1] else x).float() * (self.lr * k[2] * 0.2 * max(k[:2]) ** 0.5)
            for p, u in zip(ps, x):
                v = p.permute(0, 2, 3, 1)
                v.mul_(1 - self.lr * k[2] * k[3]).sub_(u.reshape(v.shape))
