data {
  int T;
  vector[T] y;
}
parameters {
  real mu, phi, theta;
  real<lower=0> sigma;
}
model {
  vector[T - 1] surprise = y[2:T] - (mu + phi * y[1:T - 1]);
  real carried = -theta;
  vector[T] error;
  error[1] = y[1] - mu - phi * mu;
  for (t in 2:T) {
    error[t] = fma(carried, error[t - 1], surprise[t - 1]);
  }
  mu ~ normal(0, 10);
  phi ~ normal(0, 2);
  theta ~ normal(0, 2);
  sigma ~ cauchy(0, 2.5);
  error ~ normal(0, sigma);
}
