# Writes the other files in this directory: Rscript generate.R (R 4, with broom, MASS, nnet and survival).
set.seed(1)
n <- 150
d <- data.frame(
  age = sample(18:75, n, TRUE), income = round(rlnorm(n, 7, 0.6), 2), grade = sample(1:3, n, TRUE),
  home = sample(c("own", "rent", "for free", "other: boat"), n, TRUE), smoker = runif(n) < 0.4
)
d$`debt ratio` <- round(runif(n), 3)
write.csv(d, "rows.csv", row.names = FALSE)
d$home <- factor(d$home)
d$y <- rbinom(n, 1, plogis(-2 + 0.03 * d$age + d$smoker))
d$count <- rpois(n, d$age / 10 * exp(d$smoker / 2) * rgamma(n, 4, 4))
d$choice <- sample(c("bus", "car", "train"), n, TRUE)

wide <- y ~ factor(grade) + smoker * age + I(2 * age) + cut(income, c(0, 800, 1234.5, Inf)) + I(age > 30) +
  log(income) + poly(`debt ratio`, 2, raw = TRUE) + relevel(home, ref = "rent") + I(age^2)
fits <- list(
  probit = do.call("glm", list(wide, family = quote(binomial(link = "probit")), data = quote(d))),
  logit = glm(y ~ home * `debt ratio` + smoker + income, family = binomial, data = d),
  cloglog = glm(y ~ (age > 40) + sqrt(income), family = binomial("cloglog"), data = d),
  linear = lm(count ~ 0 + home + age:smoker + log10(income), data = d),
  poisson = glm(count ~ smoker + offset(log(age)), family = "poisson", data = d),
  negative_binomial = MASS::glm.nb(count ~ age + smoker, data = d)
)
for (name in names(fits)) capture.output(summary(fits[[name]]), file = paste0(name, ".txt"))
write.csv(coef(summary(fits$logit)), "logit_coef.csv")
write.csv2(coef(summary(fits$logit)), "logit_coef2.csv")
write.csv(coef(fits$logit), "logit_vector.csv")
write.csv(broom::tidy(fits$probit), "probit_tidy.csv")
write.csv(broom::tidy(fits$logit, exponentiate = TRUE), "logit_exponentiated.csv", row.names = FALSE)
capture.output(broom::tidy(fits$logit), file = "logit_tibble.txt")
cox <- survival::coxph(survival::Surv(income, y) ~ age + home, data = d)
capture.output(summary(cox), file = "cox.txt")
multinomial <- nnet::multinom(choice ~ age + smoker, data = d, trace = FALSE)
write.csv(broom::tidy(multinomial), "multinomial_tidy.csv", row.names = FALSE)

expected <- data.frame(
  lapply(fits, fitted), cox = predict(cox, type = "risk", reference = "zero"), multinomial = fitted(multinomial)
)
write.csv(signif(expected[1:20, ], 12), "expected.csv", row.names = FALSE)
