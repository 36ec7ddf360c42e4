rows <- data.frame(
  age = c(18, 80, 40, 30, 60, 50), income = c(10, 150, 52, 90, 20, 70),
  region = c("east", "north", "west"), y = c(0, 1, 0, 1, 0, 1)
)
model <- suppressWarnings(glm(y ~ age + income + region, binomial, rows))
model$coefficients[] <- c(0.2, 0.04, -0.025, 0.7, -0.45)
score_request <- function(req, type) unname(predict(model, as.data.frame(req$body), type = type))

#* @post /predict_proba
function(req) score_request(req, "response")

#* @post /arguments
function(age, income, region) unname(predict(model, data.frame(age, income, region), type = "response"))

#* @post /log_odds
function(req) score_request(req, "link")

#* @post /predict
function(req) ifelse(score_request(req, "response") > 0.5, "yes", "no")

credit <- read.csv("credit.csv")
credit$has_phone <- as.logical(credit$has_phone)
credit_model <- glm(bad ~ ., binomial, cbind(credit, read.csv("outcome.csv")))
write.csv(data.frame(p = fitted(credit_model)), "expected-plumber.csv", row.names = FALSE)

#* @post /credit
#* @serializer json list(digits = NA)
function(req) unname(predict(credit_model, as.data.frame(req$body), type = "response"))
