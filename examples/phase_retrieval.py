"""Recover a complex signal from the moduli of its measurements, |Az| = y."""

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import dcmodel as dc

rng = np.random.default_rng(0)
signal = np.hanning(10)[1:-1] * np.exp(0.9j * np.arange(8))
A = rng.standard_normal((48, 8)) + 1j * rng.standard_normal((48, 8))
y = np.abs(A @ signal)

re, im = cp.Variable(8), cp.Variable(8)
parts = cp.vstack([A.real @ re - A.imag @ im, A.imag @ re + A.real @ im])
result = dc.Model(0, 0, [cp.norm(parts, axis=0) == y]).solve()

# The moduli cannot tell a common phase, so turn the answer to match.
found = result[re] + 1j * result[im]
found *= np.exp(1j * np.angle(np.vdot(found, signal)))
print(f"Largest error {np.abs(found - signal).max():.0e}: {result.certificate.verdict}")

_, ax = plt.subplots(figsize=(5, 5))
ax.plot(signal.real, signal.imag, "o-", color="0.6", markersize=11, label="signal")
ax.plot(found.real, found.imag, ".", color="C3", label="recovered")
ax.set(aspect="equal", xlabel="real part", ylabel="imaginary part")
ax.legend()
plt.show()
