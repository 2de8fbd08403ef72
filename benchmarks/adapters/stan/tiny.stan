data {
  int rows, groups;
  matrix[rows, 2] x;
  array[rows] int group;
  vector[rows] y;
}
parameters {
  vector[2] slope;
  vector[groups] effect;
  real<lower=0> scale;
}
model {
  slope ~ std_normal();
  effect ~ std_normal();
  scale ~ std_normal();
  y ~ student_t(4, x * slope + effect[group], scale);
}
