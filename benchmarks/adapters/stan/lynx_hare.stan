// Solved on the log scale, which the likelihood needs. The tolerances are ppl's defaults.
functions {
  vector growth(real t, vector log_z, vector theta) {
    return [theta[1] - theta[2] * exp(log_z[2]), theta[4] * exp(log_z[1]) - theta[3]]';
  }
}
data {
  int N;
  array[N] real ts;
  vector[2] y_init;
  matrix[N, 2] y;
}
transformed data {
  matrix[N + 1, 2] log_y = log(append_row(y_init', y));
}
parameters {
  vector<lower=0>[4] theta;
  vector<lower=0>[2] z_init, sigma;
}
model {
  array[N + 1] vector[2] log_z;
  log_z[1] = log(z_init);
  log_z[2:] = ode_rk45_tol(growth, log_z[1], 0, ts, 1e-6, 1e-6, 10000, theta);
  theta ~ normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]);
  z_init ~ lognormal(log(10), 1);
  sigma ~ lognormal(-1, 1);
  for (k in 1:2) {
    log_y[:, k] ~ normal(log_z[:, k], sigma[k]);
  }
}
