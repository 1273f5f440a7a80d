BEGIN { count = split(ENVIRON["STEPS"], step, "\n"); at = 1 }
{
  gsub(/[ \t]+/, " ")
  for (wanted = at; wanted <= count && step[wanted] ~ /^-/; ) wanted++
  if (wanted <= count && $0 ~ substr(step[wanted], 2)) at = wanted + 1
  for (i = at; i < wanted; i++) if ($0 ~ substr(step[i], 2)) broken = 1
}
END { exit broken || at <= count }
